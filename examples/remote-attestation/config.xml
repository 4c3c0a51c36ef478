<EnclaveConfiguration>
  <!-- One thread: the vault keeps its connection in static variables. -->
  <TCSNum>1</TCSNum>
  <HeapMaxSize>0x200000</HeapMaxSize>
  <DisableDebug>1</DisableDebug>
</EnclaveConfiguration>
