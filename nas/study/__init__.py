"""The one pipeline of every command that trains: open, plan, propose, halve, finalists, measure."""
