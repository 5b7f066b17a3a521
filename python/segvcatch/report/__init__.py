"""Turns a dump into something to read: text, Markdown, HTML or a minidump."""
