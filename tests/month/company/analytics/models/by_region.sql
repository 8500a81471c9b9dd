select region, sum(amount) as amount
from {{ source('raw', 'sales') }} as sales
join {{ source('raw', 'customers') }} as customers on customers.id = sales.customer
group by region
