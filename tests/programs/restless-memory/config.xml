<EnclaveConfiguration>
  <StackMaxSize>0x10000</StackMaxSize>
  <HeapMaxSize>0x10000</HeapMaxSize>
  <TCSNum>4</TCSNum>
  <MiscSelect>1</MiscSelect>
</EnclaveConfiguration>
