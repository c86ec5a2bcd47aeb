<system version="1">
  <cpu numaid="0">
    <pci busid="0000:10:00.0" class="0x060400">
      <pci busid="0b1a:1a:00.0" class="0x030200" vendor="0x10de"/>
      <pci busid="0b1a:26:00.0" class="0x030200" vendor="0x10de"/>
      <pci busid="0b1a:4a:00.0" class="0x020000"/>
      <pci busid="0b1a:56:00.0" class="0x020000"/>
    </pci>
    <pci busid="0000:20:00.0" class="0x060400">
      <pci busid="0b1a:32:00.0" class="0x030200" vendor="0x10de"/>
      <pci busid="0b1a:3e:00.0" class="0x030200" vendor="0x10de"/>
      <pci busid="0b1a:62:00.0" class="0x020000"/>
    </pci>
    <pci busid="0b1a:6e:00.0" class="0x020000"/>
  </cpu>
</system>
