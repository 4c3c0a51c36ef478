<EnclaveConfiguration>
  <HeapMaxSize>0x100000</HeapMaxSize>
</EnclaveConfiguration>
