<EnclaveConfiguration>
  <StackMaxSize>0x10000</StackMaxSize>
  <HeapMaxSize>0x40000</HeapMaxSize>
  <IsolationMode>hu</IsolationMode>
  <HostMemory>buffer</HostMemory>
</EnclaveConfiguration>
