<EnclaveConfiguration>
  <ProdID>1</ProdID>
  <ISVSVN>3</ISVSVN>
  <HeapMaxSize>0x10000</HeapMaxSize>
  <StackMaxSize>0x10000</StackMaxSize>
</EnclaveConfiguration>
