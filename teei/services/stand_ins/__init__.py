"""Stand-ins for the outside services. They remember what they were asked, in memory, and deliver nothing."""
