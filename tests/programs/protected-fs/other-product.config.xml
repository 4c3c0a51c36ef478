<EnclaveConfiguration>
  <ProdID>2</ProdID>
  <ISVSVN>1</ISVSVN>
  <HeapMaxSize>0x100000</HeapMaxSize>
  <StackMaxSize>0x10000</StackMaxSize>
</EnclaveConfiguration>
