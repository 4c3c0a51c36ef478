<!-- For test programs that have no configuration of their own. Small enclaves load quickly. -->
<EnclaveConfiguration>
  <StackMaxSize>0x20000</StackMaxSize>
  <HeapMaxSize>0x200000</HeapMaxSize>
  <TCSNum>4</TCSNum>
</EnclaveConfiguration>
