# Sites' own copies of the flows' SLS files merge this into `actions`, which have defaults.
{}
