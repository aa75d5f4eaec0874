# Teams with budgets, keys that are made at run time, and a ledger of who spent what. See docs/team-budgets.md.
# Needs OPENAI_API_KEY, and MANAGER_KEY: a secret of your choice.

backends:
  openai: {type: openai, api_key: "${OPENAI_API_KEY}"}

models:
  gpt-5: {targets: [openai]}
  gpt-5-mini: {targets: [openai]}

database: gateway.db                   # beside this file; or postgresql://USER:${PASSWORD}@HOST/NAME

teams:
  search:
    budget: {usd: 500, per: month}     # shared by all of its keys
    limits: {tokens_per_minute: 1000000}
  interns:
    models: [gpt-5-mini]
    budget: {usd: 20, per: week}

keys:
  manager:
    key: ${MANAGER_KEY}
    manage: true                       # may make keys and teams through /admin
