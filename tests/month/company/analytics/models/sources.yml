sources: [{name: raw, tables: [{name: sales}, {name: customers}]}]
