<!-- Where does the logistic map turn chaotic? With no hosts listed, this runs on this machine.

       gleaner run plans/local/sweep.xml

     The answer is in out/exponents.csv. -->
<apst>
  <tasks>
    <sweep>
      <param name="r" range="3.40..4.00" step="0.01"/>
      <task id="r-{r}" executable="./lyapunov.sh" arguments="{r}" stdout="out/r/{r}.csv" cost="50ms..300ms"/>
    </sweep>
    <!-- It reads what the tasks above write, so it waits for them. -->
    <task id="table" shell="echo r,exponent; cat out/r/*.csv" input="out/r/" stdout="out/exponents.csv" cost="10ms"/>
  </tasks>
</apst>
