<!-- Which learning rate is best? Train 16 for a short time, keep the better half, and train those twice as long, until one is left.

       gleaner run plans/halving/search.xml

     The answer is in out/best.txt. -->
<apst>
  <tasks executable="./halving.sh">
    <task id="start" arguments="rates 16" stdout="out/rates-0.txt"/>
    <repeat until="pick.left == 1" most="10">
      <sweep>
        <param name="rate" lines="out/rates-{previous}.txt"/>
        <task id="train-{rate}" arguments="train {rate} {round}" stdout="out/round-{round}/{rate}.txt"/>
      </sweep>
      <task id="pick" arguments="pick out/round-{round} out/rates-{round}.txt" input="out/round-{round}/" output="out/rates-{round}.txt"/>
    </repeat>
    <task id="best" executable="cat" arguments="" stdin="out/rates-{rounds}.txt" stdout="out/best.txt"/>
  </tasks>
</apst>
