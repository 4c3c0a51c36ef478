<EnclaveConfiguration>
  <StackMaxSize>0x10000</StackMaxSize>
  <HeapMaxSize>0x40000</HeapMaxSize>
  <IsolationMode>gu</IsolationMode>
  <HostMemory>shared</HostMemory>
</EnclaveConfiguration>
