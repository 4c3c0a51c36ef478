<EnclaveConfiguration>
  <StackMaxSize>0x8000</StackMaxSize>
  <HeapMaxSize>0x1000</HeapMaxSize>
</EnclaveConfiguration>
