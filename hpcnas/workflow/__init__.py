"""The steps of each command that trains, from opening the data to saving the winner."""
