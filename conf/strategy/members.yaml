name: members
