<EnclaveConfiguration>
  <StackMaxSize>0x20000</StackMaxSize>
  <HeapMaxSize>0x100000</HeapMaxSize>
  <ReservedMemMaxSize>0x10000</ReservedMemMaxSize>
  <ReservedMemExecutable>1</ReservedMemExecutable>
</EnclaveConfiguration>
