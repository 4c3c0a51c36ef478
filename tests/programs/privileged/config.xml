<EnclaveConfiguration>
  <StackMaxSize>0x10000</StackMaxSize>
  <!-- Large enough to be mapped with large pages. -->
  <HeapMaxSize>0x280000</HeapMaxSize>
  <TCSNum>2</TCSNum>
  <TCSPolicy>0</TCSPolicy>
</EnclaveConfiguration>
