"""Runs as a web page. Python makes every text, table and chart, and the scripts show them."""
