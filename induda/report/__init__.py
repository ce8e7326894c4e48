"""out/report.html: one offline page, for someone who has no target labels."""
