<EnclaveConfiguration>
  <StackMaxSize>0x10000</StackMaxSize>
  <HeapMinSize>0x40000</HeapMinSize>
  <HeapMaxSize>0x40000</HeapMaxSize>
  <MarshalBufferSize>0x10000</MarshalBufferSize>
</EnclaveConfiguration>
