<!-- How well does a sample pin down its median? Prepare the sample, resample it in a sweep, and gather the results.

       gleaner run plans/workflow/bootstrap.xml
       gleaner plan plans/workflow/bootstrap.xml plans/workflow/pool.xml

     The answer is in out/median.csv. The true median is ln 2. -->
<apst>
  <files>
    <!-- Only the sweep reads it, so it need not come back. -->
    <file id="sample.txt" size="45K" download="no"/>
  </files>
  <tasks executable="./bootstrap.sh">
    <task id="prepare" arguments="sample" stdout="sample.txt" cost="50ms"/>
    <sweep id="resampling">
      <param name="seed" range="1..24"/>
      <task id="resample-{seed}" arguments="resample {seed}" stdin="sample.txt" stdout="out/medians/{seed}.txt" cost="100ms..400ms"/>
    </sweep>
    <!-- Reading the folder makes it wait for the sweep. So would after="resampling", without sending the files. -->
    <task id="gather" arguments="gather out/medians" input="out/medians/" stdout="out/median.csv" cost="20ms"/>
  </tasks>
</apst>
