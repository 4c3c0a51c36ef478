<EnclaveConfiguration>
  <ProdID>1</ProdID>
  <ISVSVN>2</ISVSVN>
  <HeapMaxSize>0x20000</HeapMaxSize>
  <StackMaxSize>0x10000</StackMaxSize>
</EnclaveConfiguration>
