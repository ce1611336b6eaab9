"""The data of a panel's charts. Each is kept small, and says what it leaves out."""
