<!-- A sweep to begin from. Give this file's name to:

       gleaner check      to see its tasks and any errors
       gleaner forecast   to hear when it would finish
       gleaner run        to run it; `gleaner results` then gives a row for each task -->
<apst>
  <!-- With no host, tasks run on this machine, or on those from `gleaner host add`.
       Uncomment only machines that you may run work on. ssh has to reach them without a prompt.
       A host can also have cpus="4", available="Mon-Fri 19:00-07:00, Sat-Sun" and setup="module load python". -->
  <compute>
HOSTS
  </compute>

  <tasks>
    <!-- A task for each combination of the parameters. A list is written values="0.1 0.2 0.5". -->
    <sweep>
      <param name="n" range="1..5"/>
      <!-- What a task prints as JSON or name=value can become a column of the results.
           cost is a guess at its time on an idle machine. -->
      <task id="square-{n}" shell="echo square=$(expr {n} '*' {n})" cost="10ms..100ms"/>
      <!-- For a program of your own, name what it reads and writes, and those files travel with it:

      <task id="sim-{n}" executable="python3" arguments="model/sim.py {n} out/{n}.json"
            input="model/" output="out/{n}.json" cost="1m..10m"/>
      -->
    </sweep>
  </tasks>
</apst>
