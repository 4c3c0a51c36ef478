<EnclaveConfiguration>
  <HeapMinSize>0x2000000</HeapMinSize>
  <HeapMaxSize>0x2000000</HeapMaxSize>
</EnclaveConfiguration>
