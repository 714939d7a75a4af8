-- The script of the Redis store is several files joined. These are the names that the first defines.
std = 'lua51'
read_globals = {
  'redis', 'cmsgpack', 'KEYS', 'ARGV', 'prefix', 'old_prefix', 'header', 'me', 'now', 'CHUNK', 'format',
  'format_key', 'raw_call', 'text', 'lazy', 'prefixed', 'tend_by', 'partition', 'partitions', 'counters', 'add_to', 'save_counters',
}
globals = {
  'call', 'reads', 'writes', 'reply', 'totals', 'buffer', 'nodes', 'records', 'history', 'waiting', 'queue', 'loss',
  'membership',
}

-- Its names are set and used in the later files.
files['**/context.lua'] = { ignore = { '211', '221', '241' } }
