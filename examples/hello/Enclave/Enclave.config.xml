<EnclaveConfiguration>
  <ProdID>0</ProdID>
  <ISVSVN>0</ISVSVN>
  <StackMaxSize>0x40000</StackMaxSize>
  <HeapMaxSize>0x100000</HeapMaxSize>
  <TCSNum>1</TCSNum>
  <!-- The host can read a debug enclave. Set this to 1, and define NDEBUG, for a release. -->
  <DisableDebug>0</DisableDebug>
</EnclaveConfiguration>
