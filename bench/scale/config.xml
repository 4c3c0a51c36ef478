<EnclaveConfiguration>
  <StackMaxSize>0x4000</StackMaxSize>
  <HeapMaxSize>0x4000</HeapMaxSize>
  <MarshalBufferSize>0x10000</MarshalBufferSize>
</EnclaveConfiguration>
