<!-- Which sequencing reads are good enough to keep? One task makes a file of reads, and it is then divided among the
     hosts with no chunk size given. With no hosts listed, this runs on this machine.

       gleaner run plans/split/filter.xml

     The reads that pass are in out/good.fq, in their first order, and out/counts.csv says how many they are. -->
<apst>
  <tasks>
    <task id="reads" executable="./reads.sh" arguments="20000" stdout="out/reads.fq" cost="1s"/>
    <task id="filter" executable="./quality.sh" arguments="30" split="out/reads.fq" record-lines="4" stdout="out/good.fq"
          cost="1s" startup="10ms"/>
    <task id="count" shell="for name in reads good; do echo $name,$(grep -c '^@read' out/$name.fq); done"
          input="out/reads.fq out/good.fq" stdout="out/counts.csv" cost="10ms"/>
  </tasks>
</apst>
