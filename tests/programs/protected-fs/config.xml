<EnclaveConfiguration>
  <ProdID>1</ProdID>
  <ISVSVN>1</ISVSVN>
  <HeapMaxSize>0x100000</HeapMaxSize>
  <StackMaxSize>0x10000</StackMaxSize>
  <TCSNum>3</TCSNum>
</EnclaveConfiguration>
