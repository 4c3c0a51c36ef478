<EnclaveConfiguration>
  <StackMaxSize>0x10000</StackMaxSize>
  <HeapMinSize>0x40000000</HeapMinSize>
  <HeapMaxSize>0x40000000</HeapMaxSize>
  <TCSNum>1</TCSNum>
</EnclaveConfiguration>
