<EnclaveConfiguration>
  <HeapMinSize>0x100000</HeapMinSize>
  <HeapMaxSize>0x100000</HeapMaxSize>
  <!-- One for the worker of switchless calls. -->
  <TCSNum>2</TCSNum>
  <!-- Page faults reach the handlers. -->
  <MiscSelect>1</MiscSelect>
  <MiscMask>0xffffffff</MiscMask>
</EnclaveConfiguration>
