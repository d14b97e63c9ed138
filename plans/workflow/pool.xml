<!-- Made-up hosts for `plan`, `forecast` and `simulate`: two that share a near disk, and a faster one on a slow link. -->
<apst>
  <storage>
    <disk id="lab" bandwidth="10M" latency="2ms"/>
    <disk id="campus" bandwidth="100K" latency="40ms"/>
  </storage>
  <compute cpus="2">
    <host id="lab1" disk="lab"/>
    <host id="lab2" disk="lab"/>
    <host id="far" disk="campus" speed="2"/>
  </compute>
  <gridinfo>
    <mg1 host="lab1" utilization="0"/>
    <mg1 host="lab2" utilization="0"/>
    <mg1 host="far" utilization="0"/>
  </gridinfo>
</apst>
