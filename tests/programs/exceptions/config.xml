<EnclaveConfiguration>
  <StackMaxSize>0x10000</StackMaxSize>
  <HeapMaxSize>0x40000</HeapMaxSize>
  <MiscSelect>1</MiscSelect>
  <MiscMask>0xffffffff</MiscMask>
</EnclaveConfiguration>
