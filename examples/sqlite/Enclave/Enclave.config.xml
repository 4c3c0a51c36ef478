<EnclaveConfiguration>
  <!-- SQLite recurses as deep as expressions nest. -->
  <StackMaxSize>0x100000</StackMaxSize>
  <!-- The database lives on the heap. -->
  <HeapMaxSize>0x2000000</HeapMaxSize>
  <!-- One thread at a time: SQLite is built without locks. -->
  <TCSNum>1</TCSNum>
  <!-- Root could read a debug enclave by asking the monitor. -->
  <DisableDebug>1</DisableDebug>
</EnclaveConfiguration>
