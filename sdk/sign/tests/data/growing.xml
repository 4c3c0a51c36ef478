<!-- Every part starts below its maximum. -->
<EnclaveConfiguration>
  <HeapMinSize>0x2000</HeapMinSize>
  <HeapMaxSize>0x200000000</HeapMaxSize>
  <StackMinSize>0x3000</StackMinSize>
  <StackMaxSize>0x10000</StackMaxSize>
  <ReservedMemMinSize>0x1000</ReservedMemMinSize>
  <ReservedMemMaxSize>0x5000</ReservedMemMaxSize>
  <UserRegionSize>0x7000</UserRegionSize>
  <TCSNum>2</TCSNum>
  <TCSMaxNum>5</TCSMaxNum>
  <TCSMinPool>1</TCSMinPool>
</EnclaveConfiguration>
