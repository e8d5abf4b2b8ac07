"""Engine log lines, turned into facts and then into findings. Pure: no files, no clock."""
