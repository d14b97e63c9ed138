<!-- Will these runs be done by Friday? Every host's load is described, so none is contacted.

       gleaner forecast plans/forecast/pool.xml
       gleaner plan plans/forecast/pool.xml

     Try them with the policy `ghs`, whose fixed plan is better off without the render box. The command
     `simulate` can compare the two. -->
<apst>
  <compute>
    <host id="office" cpus="4" speed="1.2"><ssh server="office"/></host>
    <host id="lab" cpus="2" speed="1"><ssh server="lab"/></host>
    <host id="teaching" cpus="2" speed="0.8"><ssh server="teaching"/></host>
    <host id="render" cpus="1" speed="1.5"><ssh server="render"/></host>
  </compute>
  <gridinfo>
    <mg1 host="office" utilization="0.15" arrival-rate="0.005" service-deviation="60s"/>
    <mg1 host="lab" utilization="0.3" service="pareto" shape="1.1" min="2s" max="1h"/>
    <mg1 host="teaching" utilization="0.45" arrival-rate="0.01" service-deviation="90s"/>
    <mg1 host="render" utilization="0.6" arrival-rate="0.00005" service-deviation="5h"/>
  </gridinfo>
  <tasks>
    <sweep>
      <param name="density" range="0.560..0.619" step="0.001"/>
      <task id="p-{density}" executable="../ssh/percolate.sh" arguments="3000 {density} out/{density}.csv"
            output="out/{density}.csv" cost="20m"/>
    </sweep>
  </tasks>
</apst>
