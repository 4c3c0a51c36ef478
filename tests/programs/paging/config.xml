<EnclaveConfiguration>
  <StackMaxSize>0x10000</StackMaxSize>
  <HeapMaxSize>0xa00000</HeapMaxSize>
  <TCSNum>2</TCSNum>
  <Resident>0</Resident>
</EnclaveConfiguration>
