<EnclaveConfiguration>
  <HeapMaxSize>0x200000000</HeapMaxSize>
</EnclaveConfiguration>
