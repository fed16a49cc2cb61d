"""The ALCampaign controller, which acts only on ALRounds."""
