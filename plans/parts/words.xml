<!-- Which words does a text have most? Split it, count each part, and merge the counts. Nobody says how many parts there are.

       gleaner run plans/parts/words.xml

     The answer is in out/counts.txt. -->
<apst>
  <tasks executable="./words.sh">
    <task id="write" arguments="write 20000" stdout="out/text.txt"/>
    <task id="split" arguments="split out/text.txt out/parts" input="out/text.txt" output="out/parts/"/>
    <!-- A task writes what the glob matches, so it is expanded once that task is done. -->
    <sweep>
      <param name="part" glob="out/parts/*"/>
      <task id="count-{part:name}" arguments="count" stdin="{part}" stdout="out/counts/{part:name}.txt"/>
    </sweep>
    <task id="merge" arguments="merge out/counts" input="out/counts/" stdout="out/counts.txt"/>
  </tasks>
</apst>
