<EnclaveConfiguration>
  <StackMaxSize>0x20000</StackMaxSize>
  <HeapMaxSize>0x200000</HeapMaxSize>
  <TCSNum>5</TCSNum>
</EnclaveConfiguration>
