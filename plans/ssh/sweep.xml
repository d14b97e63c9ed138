<!-- Finds the percolation threshold of a square grid, which is near 0.593, on hosts reached by ssh.

       gleaner run plans/ssh/sweep.xml plans/ssh/hosts.xml

     The hosts need only sh and awk: the script is sent along. The answer is in out/crossings.csv. -->
<apst>
  <tasks>
    <sweep>
      <!-- The work grows with the square of the size. Bare costs are proportions, and their scale is learned. -->
      <zip>
        <param name="size" values="10 20 40"/>
        <param name="work" values="1 4 16"/>
      </zip>
      <param name="density" range="0.54..0.65" step="0.01"/>
      <task id="grid-{size}-{density}" executable="./percolate.sh" arguments="{size} {density} out/grids/{size}-{density}.csv"
            output="out/grids/{size}-{density}.csv" cost="{work}" timeout="10m" retries="1"/>
    </sweep>
    <task id="table" shell="echo size,density,crossing; cat out/grids/*.csv" input="out/grids/" stdout="out/crossings.csv"/>
  </tasks>
</apst>
