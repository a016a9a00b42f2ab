"""What all back ends share: validation, commands, planning and scheduling."""
