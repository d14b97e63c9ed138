<!-- As it is, this needs `ssh localhost` to work without a password.
     Add a <host> for each of your machines; `server` is any name or alias that ssh accepts. -->
<apst>
  <compute>
    <host id="loopback" cpus="2"><ssh server="localhost"/></host>
  </compute>
</apst>
