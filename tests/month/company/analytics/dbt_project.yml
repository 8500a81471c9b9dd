name: analytics
