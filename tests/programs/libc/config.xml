<EnclaveConfiguration>
  <StackMaxSize>0x20000</StackMaxSize>
  <HeapMinSize>0x100000</HeapMinSize>
  <HeapMaxSize>0x100000</HeapMaxSize>
  <ReservedMemMinSize>0x4000</ReservedMemMinSize>
  <ReservedMemMaxSize>0x10000</ReservedMemMaxSize>
  <ReservedMemExecutable>1</ReservedMemExecutable>
</EnclaveConfiguration>
