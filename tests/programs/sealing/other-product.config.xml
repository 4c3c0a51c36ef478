<EnclaveConfiguration>
  <ProdID>2</ProdID>
  <ISVSVN>2</ISVSVN>
  <HeapMaxSize>0x10000</HeapMaxSize>
  <StackMaxSize>0x10000</StackMaxSize>
</EnclaveConfiguration>
