<EnclaveConfiguration>
  <StackMinSize>0x4000</StackMinSize>
  <StackMaxSize>0x20000</StackMaxSize>
  <HeapMaxSize>0x10000</HeapMaxSize>
  <MiscSelect>1</MiscSelect>
  <MiscMask>0xffffffff</MiscMask>
</EnclaveConfiguration>
