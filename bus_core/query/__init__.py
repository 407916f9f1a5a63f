"""SQL over the log and the reports. The server chooses the rows, and a child process runs it."""
